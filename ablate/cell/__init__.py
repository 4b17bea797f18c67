"""One model × objective × data × seed: its plan, and how it trains, resumes and is evaluated."""
