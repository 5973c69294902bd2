"""Files of each format version, which every later build must read.

A numbered folder is written once, by `python -m golden.write VERSION`, and then never changed.
"""
