"""Refusals. Each message names what was found and the call that would work."""


class XdyadError(Exception):
    """Base of every refusal."""


class InputError(XdyadError, ValueError):
    """The data or an argument cannot be used as it is."""


class LateDataError(InputError):
    """The record does not yet reach the date that was asked for."""


class ModelError(XdyadError):
    """A model file is damaged, or the model cannot serve this data."""


class SourceError(XdyadError):
    """A file, catalog or service did not deliver what was asked for."""


class StoreError(XdyadError):
    """An archive or prepared store refuses a write, or cannot be read."""


class MissingDependencyError(XdyadError, ImportError):
    """An optional package is needed; the message gives the install command."""
