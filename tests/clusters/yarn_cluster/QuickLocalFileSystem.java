import java.io.IOException;
import java.nio.file.Files;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/** Sets permissions with a system call, as libhadoop would. Without it a node runs chmod for each file it unpacks. */
public class QuickLocalFileSystem extends LocalFileSystem {
    public QuickLocalFileSystem() {
        super(new RawLocalFileSystem() {
            @Override
            public void setPermission(Path path, FsPermission permission) throws IOException {
                Files.setAttribute(pathToFile(path).toPath(), "unix:mode", (int) permission.toShort());
            }
        });
    }

    @Override
    public void setPermission(Path path, FsPermission permission) throws IOException {
        getRawFileSystem().setPermission(path, permission);
    }
}
