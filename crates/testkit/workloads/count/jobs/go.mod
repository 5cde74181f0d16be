module jobs

go 1.18
