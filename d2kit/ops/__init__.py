"""Detection operations on padded batches.

Each has a Triton kernel that never synchronises with the host, and runs on library code
everywhere else.
"""
