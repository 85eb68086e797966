"""Methods x seeds on one data folder, and whether their differences are more than chance."""
