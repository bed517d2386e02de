"""Native code for the operations that are not fused element by element.

Each subject has a folder. The loops and shuffles that several of them share are in `ranges` and
`shuffles`.
"""
