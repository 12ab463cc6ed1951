"""One account of a folder: each file is data of some split and configuration, a known companion, or unexplained.

A format sorts the files (`contents`, and the modules named after kinds of data). `account` does the rest, in the same
way for all formats: it finds splits and configurations, chooses among them, and says what the user should know.
"""
