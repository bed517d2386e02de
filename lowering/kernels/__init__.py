"""Native code for each operation: the elementwise table, and a folder for each larger subject.

The loops that several of them share are in `ranges`.
"""
