"""Reading the noise law from the data, before any solve."""
