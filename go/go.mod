module sculler/paddle

go 1.18
