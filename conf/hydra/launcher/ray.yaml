# A Ray task for each cell. All nodes must have ablate installed, and see the working folder and output_dir.
defaults:
  - ablate_ray

address: ${oc.env:RAY_ADDRESS,null}  # host:port of the head, or auto on one of its nodes; null starts a local Ray
cpus_per_cell: null  # null is one for each process with a GPU, and else the cell's threads
retries: 3  # of a lost cell, in a row without new stored work
