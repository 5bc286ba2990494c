"""`gaingym predict`: the linear theory's prediction for an arm and its gains."""
