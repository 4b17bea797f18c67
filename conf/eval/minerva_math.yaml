# Minerva: 272 undergraduate problems.
benchmarks: [minerva_math]
