# CMATH: 600 primary-school problems in Chinese.
benchmarks: [cmath]
