"""One folder for each engine, beside what several of them share."""
