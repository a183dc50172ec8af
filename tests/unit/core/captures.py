"""What real TensorFlow processes wrote to stderr before they exited."""

from pathlib import Path

FOLDER = Path(__file__).parent.parent / "tensorflow_output"
LOST_PEER = sorted(path.stem for path in FOLDER.glob("lost_peer_*.txt"))


def capture(name):
    return (FOLDER / f"{name}.txt").read_text()
