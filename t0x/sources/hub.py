"""Rows from the Hugging Face Hub, through `datasets`."""

from t0x.errors import first_line
from t0x.sources.rows import MissingDataError, Rows


def read_hub(hub_id: str, config: str | None, split: str) -> Rows:
    import datasets

    try:
        try:
            loaded = datasets.load_dataset(hub_id, config, split=split)
        except RuntimeError as error:
            if "scripts are no longer supported" not in str(error):
                raise
            # The Hub keeps a Parquet copy of datasets that were published as loading scripts.
            files = f"hf://datasets/{hub_id}@refs/convert/parquet/{config or '*'}/{split}/*.parquet"
            loaded = datasets.load_dataset("parquet", data_files=files, split="train")
    except (OSError, ValueError) as error:
        raise MissingDataError(f"{hub_id} did not load from the Hub: {first_line(error)}") from error
    return Rows(len(loaded), loaded.__getitem__, where=lambda index: f"row {index} of {hub_id} {split}")
