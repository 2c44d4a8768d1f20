"""From a reader's arrays to episodes: cutting, checking, and the names and units of the columns."""
