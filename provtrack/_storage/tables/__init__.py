"""Journal segments and Parquet files, as Arrow tables."""
