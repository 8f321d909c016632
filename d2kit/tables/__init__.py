"""`d2kit reproduce`: the papers' tables, from manifests in configs/tables."""
