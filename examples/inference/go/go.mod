module predict

go 1.18

require sculler/paddle v0.0.0

replace sculler/paddle => ../../../go
