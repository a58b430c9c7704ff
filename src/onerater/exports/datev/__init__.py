"""The journal as DATEV's Buchungsstapel, in its EXTF format 700, version 13."""
