"""From the code of a function to code that asks at trace time what each statement is to do."""
