"""All use of libraries' private names, in one module for each library.

Such a name can change in any release. So pyproject.toml has an upper bound for each of these libraries, and
tests/test_internals.py fails on a rename.
"""
