"""The loader's option `balance`: dealing packed rows anew, so that no rank waits long for another.

With attention kept within examples, a row's cost grows with the sum of its segments' squared lengths. A *group* is
`balance` steps in a row. Its rows are sorted by cost and cut into steps, and each step's rows are dealt to its batches.
"""
