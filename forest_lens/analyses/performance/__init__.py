"""How good is it?"""

# Pickles of release 0.1.0 look for this class here.
from forest_lens.analyses.performance.performance import Performance as Performance
