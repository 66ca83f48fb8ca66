"""Stores in S3: addressing a bucket, and the local mirror through which one is read."""
