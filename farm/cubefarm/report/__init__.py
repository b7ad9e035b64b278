"""The HTML report. Python reduces a journal and a cache to data of bounded size, and the scripts in web/ draw it."""
