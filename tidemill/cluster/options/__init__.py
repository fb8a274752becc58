"""From users' arguments to what each job asks for and runs."""
