"""The benchmark's models, each in Paddle's API and in PyTorch's, with the same parameter names.

None has dropout, so that losses can be compared.
"""
