"""Hugging Face's Parquet image sets. Only `naming` imports without pyarrow."""
