"""The queries of the tables of documents, their numbers and their mail, a module for each."""
