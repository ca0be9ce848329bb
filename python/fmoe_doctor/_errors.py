class Error(RuntimeError):
    """The base of this package's errors."""


class UsageError(Error, ValueError):
    """A bad argument, or a bad FMOE_* variable."""


class NoRecordError(Error):
    """The record is absent, damaged, incomplete, stale, or of another device."""


class NotSelectedError(Error):
    """No implementation of the operation passed, or the forced one did not."""


class UnsupportedError(Error):
    """No selected kernel takes these arguments."""
