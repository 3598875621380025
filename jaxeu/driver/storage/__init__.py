"""A sweep's store on disk: its manifest, its Parquet files, and which of them are complete."""
