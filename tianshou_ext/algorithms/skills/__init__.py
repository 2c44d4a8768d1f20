"""SPiRL: skills and a prior over them from demonstrations, then SAC over those skills."""
