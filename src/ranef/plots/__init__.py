"""Pictures of a fit or a posterior. Importing a module of plots imports matplotlib."""
