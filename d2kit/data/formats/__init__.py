"""One reader for each format, and what they share.

A reader's ``find(listing)`` returns the :class:`~.layout.Layout` of a folder, or None if the folder
is not of its format. A dataset that names no splits has the one split "train".

The shared parts: ``listing`` has the files, ``pairing`` finds a label's image, ``split_names``,
``split_lists`` and ``splitting`` keep the user's splits, and ``shapes`` turns drawings into masks.
"""
