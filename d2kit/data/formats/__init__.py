"""One reader for each format.

A reader's ``find(path)`` returns a function for each split that reads it, or nothing if ``path``
is not of its format. A dataset that names no splits has the one split "train".
"""
