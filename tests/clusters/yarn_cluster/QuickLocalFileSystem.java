import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FilterFs;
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

    /** The same for FileContext, Hadoop's second way to files, which a node uses for what it has unpacked. */
    public static class ForContexts extends FilterFs {
        public ForContexts(URI uri, Configuration unused) throws IOException, URISyntaxException {
            super(createFileSystem(uri, withUsualFileSystem()));
        }

        private static Configuration withUsualFileSystem() {
            Configuration usual = new Configuration(false);
            usual.set("fs.AbstractFileSystem.file.impl", "org.apache.hadoop.fs.local.LocalFs");
            return usual;
        }

        @Override
        public void setPermission(Path path, FsPermission permission) throws IOException {
            Files.setAttribute(Paths.get(path.toUri().getPath()), "unix:mode", (int) permission.toShort());
        }
    }
}
