"""Which loop really ran, and whether the resident one had cause not to."""

import contextlib
import re

# What the library says of a problem or a card that the resident loop is not meant for.
CAUSES = {
    "the dtype is float64",
    "the sequence is empty",
    "h is projected",
    "xw has 2^32 elements or more",
    "the weights do not fit on chip",
    "the batch is too large to gain",
    "the card has no cooperative launch",
}
TOO_OLD = "the card, or the build, is older than sm_80"
_TIMES = r"[\d.]+ us a step resident, [\d.]+ stepwise"


def judged(text, device):
    """A loop's name or a trial's line. Any reason for the stepwise loop must be a sound one."""
    causes = CAUSES | ({TOO_OLD} if int(device.architecture) < 80 else set())
    for reason in re.findall(r"stepwise \((.*?)\)", text):
        sound = reason in causes or re.fullmatch(_TIMES, reason)
        assert sound, f"the resident loop was refused without cause: {reason}"
    return text


@contextlib.contextmanager
def recorded(library):
    """Gives a list, which gains the loop of each sequence call that `library.call` makes."""
    loops, enter = [], library.enter

    def enter_and_record(name, *arguments):
        status = enter(name, *arguments)
        if name.startswith("sequence") and not status:
            loops.append(library.last_loop())
        return status

    library.enter = enter_and_record
    try:
        yield loops
    finally:
        del library.enter
