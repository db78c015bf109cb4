"""Every way in which simaccel says no."""


class SimaccelError(Exception):
    """The base of every refusal. The message is written for the user."""

    exit_status = 2


class ConfigError(SimaccelError):
    """A hardware description is malformed or impossible."""


class WorkloadError(SimaccelError):
    """A model, its arguments or its input data are malformed."""


class UnsupportedError(WorkloadError):
    """A workload is valid, but uses something that simaccel cannot run."""


class MappingError(SimaccelError):
    """A layer cannot run on the given hardware, or not in the way that was asked for."""


class ProgramError(SimaccelError):
    """A program is faulty: a race, an access out of bounds, a command that the hardware lacks."""

    exit_status = 1


class CheckError(SimaccelError, AssertionError):
    """Simulated values differ from the reference."""

    exit_status = 1


def expect(condition: object, message: str) -> None:
    """Refuse the workload unless the condition holds."""
    if not condition:
        raise WorkloadError(message)
