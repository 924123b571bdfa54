"""Google Cloud Storage, as a job needs it. Importing this takes a second, so it waits for the first gs:// path."""

from http import HTTPStatus
from typing import Any

import gcsfs
from gcsfs.retry import HttpError, NonRetryableError
from google.auth.exceptions import GoogleAuthError


class FileSystem(gcsfs.GCSFileSystem):
    def __init__(self, **options: Any) -> None:
        # A cached listing would hide what other hosts and jobs write: new checkpoints, and claims on a folder.
        super().__init__(use_listings_cache=False, finalize_on_close=True, **options)

    async def _call(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        try:
            return await super()._call(method, path, *arguments, **options)
        except HttpError as error:
            if error.code != HTTPStatus.UNAUTHORIZED:
                raise
            raise PermissionError(
                f"Cloud Storage wants credentials: {error.message} Run `gcloud auth application-default login`, or "
                "in Colab `google.colab.auth.authenticate_user()`, and start again"
            ) from error


def connect() -> FileSystem:
    """With no credentials if those that are found give no token, as on Colab, so that public buckets still open."""
    system = FileSystem()
    try:
        system.credentials.maybe_refresh()
    except (HttpError, NonRetryableError, GoogleAuthError):
        return FileSystem(token="anon")
    return system
