"""Reads plyfs volumes by the format's pages under docs/. The program is ../plyfs_read.py."""
