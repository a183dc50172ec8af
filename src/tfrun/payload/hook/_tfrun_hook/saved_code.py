"""Makes a local task's Python read the submitted version of files that have been edited since.

The task stays in the user's folder, and `__file__` names the user's file, so all that it writes lands where it would
have. Its writes to saved files are recorded: a file that the job changes is its data, and is read as it is.
A file that it reads and then writes is the project's state, which other jobs read as it is too.
"""

import builtins
import io
import os
import sys
import time
from _frozen_importlib_external import PathFinder, SourceFileLoader, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# It names a file of NUL-separated paths: the project, its saved copy, the record of writes, then the edited files.
VARIABLE = "TFRUN_SAVED_CODE"
# For each audit event that changes files, how many of its first arguments are their paths.
_CHANGES = {"os.rename": 2, "os.remove": 1, "os.truncate": 1, "shutil.rmtree": 1}
_EVENTS = frozenset(("open", "cpython.run_file", *_CHANGES))
# The record of such state files is named as that of writes, with this ending. It has whole paths.
_STATE_ENDING = "-after-reads"
_GFILE_MODULE = "tensorflow.python.lib.io.file_io"
_open, _stat = open, os.stat


def _stamp(path: str) -> "tuple[int, int] | None":
    try:
        found = _stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def _read(path: str) -> bytes:
    with _open(path, "rb") as file:
        return file.read()


def _append(path: str, entry: str) -> None:
    try:
        with _open(path, "ab") as file:
            file.write(os.fsencode(entry) + b"\0")
    except OSError:
        pass  # The script's own write must not fail for this.


class _SavedCode:
    def __init__(self, root: str, copy: str, writes: str, *edited: str) -> None:
        self._root, self._copy, self._writes = root, copy, writes
        self._prefixes = (os.path.join(root, ""), os.path.join(os.path.realpath(root), ""))
        self._started_ns = int(time.time() * 1e9)
        self._written, self._were_read = set(), set()  # type: set[str], set[str]
        self.edited = {name: _stamp(os.path.join(root, name)) for name in edited}
        self._base_names = {os.path.basename(name) for name in edited}

    def _names(self, path: "Any") -> "list[str]":
        """What a path is called in the project, as given and with links resolved."""
        try:
            path = os.fsdecode(path)
            paths = (os.path.abspath(path), os.path.realpath(path))
        except (TypeError, ValueError, OSError):
            return []
        return [each[len(prefix) :] for each in paths for prefix in self._prefixes if each.startswith(prefix)]

    def saved_file(self, path: "Any") -> "str | None":
        """The file to read in its place. One that changes again is read as it is, since a script may poll it."""
        if isinstance(path, (str, bytes, os.PathLike)) and os.path.basename(os.fsdecode(path)) in self._base_names:
            for name in self._names(path):
                if name in self.edited and _stamp(os.path.join(self._root, name)) == self.edited[name]:
                    return os.path.join(self._copy, name)
        return None

    def saved_module(self, path: str, is_reload: bool) -> "str | None":
        """As `saved_file`, and also for a module edited since this process began, as during TensorFlow's import."""
        stamp = _stamp(path)
        if stamp is None or stamp[1] < self._started_ns or is_reload:
            return self.saved_file(path)
        for name in self._names(path):
            saved = os.path.join(self._copy, name)
            # protoc writes from a process of its own, whose writes are not seen.
            is_generated = name in self._written or "_pb2" in name
            if not is_generated and _stamp(saved) and _read(saved) != _read(path):
                message = "tfrun: %s changed after the job was submitted, so the copy saved then is run."
                print(message % name, file=sys.stderr)
                return saved
        return None

    def note_read(self, path: "Any") -> None:
        if str(path).endswith((".json", ".txt", ".xml")):
            self._were_read.update(name for name in self._names(path) if _stamp(os.path.join(self._copy, name)))

    def note_write(self, path: "Any") -> None:
        for name in self._names(path):
            if name and name not in self._written and _stamp(os.path.join(self._copy, name)):
                self._written.add(name)
                _append(self._writes, name)
                if name in self._were_read:
                    _append(self._writes + _STATE_ENDING, os.path.join(self._root, name))

    def find_spec(self, module: str, path: "Any" = None, target: "Any" = None) -> "Any":
        """Find a module of the project that has been deleted."""
        stem = module.rpartition(".")[2]
        for ending in (stem + "/__init__.py", stem + ".py"):
            if any(name.endswith(ending) and not stamp for name, stamp in self.edited.items()):
                usual = PathFinder.find_spec(module, path)
                for folder in sys.path if path is None else path:
                    source = os.path.abspath(os.path.join(folder, ending))
                    if self.saved_file(source) and not _stamp(source):
                        return spec_from_file_location(module, source, loader=SourceFileLoader(module, source))
                    if usual and usual.origin == source:
                        break
        return None


class _Wrapper:
    """Unlike a function, and like the built-in that it replaces, it does not become a method in a class."""

    def __init__(self, call: "Any") -> None:
        self._call = call

    def __call__(self, *args: "Any", **options: "Any") -> "Any":
        return self._call(*args, **options)


def _watch_writes(code: _SavedCode) -> None:
    events, writing, not_reading = _EVENTS, os.O_WRONLY | os.O_RDWR, os.O_WRONLY | os.O_TRUNC
    is_finalizing = sys.is_finalizing

    def audit(event: str, args: "Any") -> None:
        # As Python exits, modules lose their names before the last finalizers have run.
        if event not in events or is_finalizing():
            return
        if event == "open":
            if not args[2] & not_reading:
                code.note_read(args[0])
            if args[2] & writing:
                code.note_write(args[0])
        elif event in _CHANGES:
            for path in args[: _CHANGES[event]]:
                code.note_write(path)
        elif code.saved_file(args[0]):
            # Python reads the main script in C, just after this event. So it is run from here, and Python then exits.
            saved, names = str(code.saved_file(args[0])), vars(sys.modules["__main__"])
            names.update(__file__=args[0], __cached__=None)
            exec(compile(_read(saved), saved, "exec", dont_inherit=True), names)
            raise SystemExit

    # A debugger must be able to step through a script that is run from here. It costs time, so only then.
    audit.__cantrace__ = bool(code.saved_file(sys.argv[0]))  # type: ignore[attr-defined]
    sys.addaudithook(audit)


def _wrap_gfile(code: _SavedCode) -> bool:
    """`tf.io.gfile` opens files in C++. Return whether TensorFlow had been imported."""
    file_class = getattr(sys.modules.get(_GFILE_MODULE), "FileIO", None)
    if file_class is None:
        return False
    original = file_class.__init__

    def init(self: "Any", name: "Any", mode: "Any" = "r", *args: "Any", **options: "Any") -> None:
        if mode in ("r", "rb"):
            name = code.saved_file(name) or name
        else:
            code.note_write(name)
        original(self, name, mode, *args, **options)

    file_class.__init__ = init
    return True


def _wrap_imports(code: _SavedCode) -> None:
    original, has_gfile = SourceFileLoader.get_code, _wrap_gfile(code)

    def get_code(loader: "Any", module: str) -> "Any":
        nonlocal has_gfile
        has_gfile = has_gfile or _wrap_gfile(code)
        is_reload = "__builtins__" in getattr(sys.modules.get(module), "__dict__", ())
        saved = code.saved_module(loader.path, is_reload)
        # Compiled under the copy's name, so that tracebacks and AutoGraph find the lines that ran.
        return loader.source_to_code(_read(saved), saved) if saved else original(loader, module)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _wrap_reads(code: _SavedCode) -> None:
    def open_saved(file: "Any", mode: str = "r", *args: "Any", **options: "Any") -> "Any":
        saved = None if set(mode) & set("wax+") else code.saved_file(file)
        if saved:
            options["opener"] = lambda _, flags: os.open(saved, flags)
        return _open(file, mode, *args, **options)

    def stat_saved(path: "Any", **options: "Any") -> os.stat_result:
        return _stat(code.saved_file(path) or path, **options)

    open_code = io.open_code
    builtins.open = io.open = _Wrapper(open_saved)
    io.open_code = lambda path: open_code(code.saved_file(path) or path)
    if None in code.edited.values():
        sys.meta_path.insert(sys.meta_path.index(PathFinder), code)
        os.stat = _Wrapper(stat_saved)
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if _stat in abilities:
                abilities.add(os.stat)


def _listed() -> "list[str]":
    listing = os.environ.get(VARIABLE, "")
    return os.fsdecode(_read(listing)).split("\0") if _stamp(listing) else []


def has_edits() -> bool:
    """Whether the attempt that is starting reads any file from the saved copy. Call it before `install`."""
    return len(_listed()) > 3


def install() -> None:
    listed, listing = _listed(), os.environ.pop(VARIABLE, "")
    if not listed or not hasattr(sys, "addaudithook"):
        return
    code = _SavedCode(*listed)
    _watch_writes(code)
    _wrap_imports(code)
    if code.edited:
        _wrap_reads(code)
        # The Pythons that this one starts, such as data loaders, must read the same code.
        hook = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")]))
        os.environ[VARIABLE] = listing
