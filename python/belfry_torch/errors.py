"""How `fit` ends when it has no trained model to return."""

import re
import sys
import traceback
from pathlib import Path


class BelfryError(RuntimeError):
    """The job was refused or has failed. The message names the cause and the remedy."""


class Stopped(SystemExit):
    """`belfry stop` has ended the job early. Unless it is caught, the script ends quietly."""


# What the servers' messages say, and what that is to a user of `fit`.
_IN_FITS_WORDS = {
    r"weights-digest \w+ -> \w+": "other first weights, frozen layers or optimizer settings; "
    "first weights repeat if belfry_torch is imported before the model is built",
    r"from a fixed seed": "after importing belfry_torch or calling torch.manual_seed",
    r"\bprogram (?=seed=)": "",
    r"--allow-changes": 'options={"allow_changes": True}, which keeps all of its tensors',
    r"(?<=with )--overwrite": 'options={"overwrite": True}',
    r"(?<=another )--dir": "dir=",
    r"Lower --lr or add --warmup-epochs": "Lower the learning rate, or add a warm-up or clip_norm=",
}


def from_the_servers(message: str) -> BelfryError:
    for pattern, words in _IN_FITS_WORDS.items():
        message = re.sub(pattern, words, message)
    return BelfryError(message)


def describe(error: BaseException) -> str:
    """One line for the chief's log, with the innermost places in the user's own code."""
    if isinstance(error, BelfryError):
        return str(error)
    package = str(Path(__file__).parent)
    places = [
        f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
        for frame in reversed(traceback.extract_tb(error.__traceback__))
        if not frame.filename.startswith((package, sys.prefix, sys.base_prefix))
    ]
    message = " ".join(str(error).split())[:500]
    return f"{type(error).__name__}: {message}" + (f" (at {', from '.join(places[:4])})" if places else "")


def say(text: str) -> None:
    print(f"belfry: {text}", file=sys.stderr, flush=True)
