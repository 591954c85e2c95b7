"""Half an hour of steady traffic on Trunkline and PGMQ, with a snapshot held in the middle."""
