"""One module for each study: its `findings(arms)`, and the functions that give its `CHARTS`."""
