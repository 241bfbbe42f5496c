"""The GMM's incremental Bayes factor. Equation numbers are those of docs/method.md's paper."""
