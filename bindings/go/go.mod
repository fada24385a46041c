module tutti

go 1.19
