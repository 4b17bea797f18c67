"""What any program needs: subprocesses, signals, files, paths, seeds, errors and progress."""
