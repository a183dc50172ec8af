"""Calls the function of `tfrun.run(fn)`, and leaves the chief's return value with the job's outputs.

Arguments: the input that holds the pickled call, and the name of the task whose result is wanted.
"""

import linecache
import os
import pickle
import sys

RESULT_FILE = ".tfrun-result.pickle"


def main() -> None:
    call_input, chief = sys.argv[1:]
    del sys.argv[1:]
    with open(os.path.join(os.environ["TFRUN_INPUT_DIR"], call_input), "rb") as file:
        # What the call needs to be unpickled comes first in the file.
        origin = pickle.load(file)
        if origin["python"] != sys.version_info[:2]:
            theirs, ours = (".".join(map(str, version)) for version in (origin["python"], sys.version_info[:2]))
            raise RuntimeError(f"the function comes from Python {theirs}, and this task has {ours}. Use one version.")
        sys.path[:1] = [folder for folder in origin["path"] if folder not in sys.path]
        for name, lines in origin.get("cells", {}).items():
            linecache.cache[name] = (0, None, lines, name)
        os.environ["TFRUN_LOADING_CALL"] = "1"
        function, args, kwargs = pickle.load(file)
        del os.environ["TFRUN_LOADING_CALL"]
    result = function(*args, **kwargs)
    if os.environ["TFRUN_TASK"] == chief and os.environ.get("LOCAL_RANK", "0") == "0":
        import cloudpickle

        with open(os.path.join(os.environ["TFRUN_OUTPUT_DIR"], RESULT_FILE), "wb") as out:
            cloudpickle.dump(result, out)


if __name__ == "__main__":
    main()
