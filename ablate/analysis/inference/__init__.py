"""The statistics: confidence intervals, paired tests, factorial effects and the paper's claims."""
