"""SGLang's kernel library, which other engines install alone."""
