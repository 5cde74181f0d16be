// Sink takes OTLP profiles on loopback, and prints their samples as folded stacks that begin with the thread's name.
//
// Usage: sink EXECUTABLE. Frames of that executable which come without a name are looked up in its symbols.
package main

import (
	"compress/gzip"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip"
)

type sink struct {
	pprofileotlp.UnimplementedGRPCServer
	executable string
	symbols    []elf.Symbol
}

func main() {
	s := &sink{executable: filepath.Base(os.Args[1]), symbols: must(must(elf.Open(os.Args[1])).Symbols())}
	server := grpc.NewServer()
	pprofileotlp.RegisterGRPCServer(server, s)
	go server.Serve(must(net.Listen("tcp", "127.0.0.1:4317")))
	log.Fatal(http.ListenAndServe("127.0.0.1:4318", s))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := pprofileotlp.NewExportRequest()
	if err := request.UnmarshalProto(must(io.ReadAll(must(gzip.NewReader(r.Body))))); err != nil {
		log.Fatal(err)
	}
	must(s.Export(r.Context(), request))
	w.Header().Set("Content-Type", "application/x-protobuf")
}

func (s *sink) Export(_ context.Context, request pprofileotlp.ExportRequest) (pprofileotlp.ExportResponse, error) {
	var lines strings.Builder
	for _, resource := range request.Profiles().ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, profile := range scope.Profiles().All() {
				for _, sample := range profile.Samples().All() {
					lines.WriteString(s.fold(request.Profiles().Dictionary(), sample))
				}
			}
		}
	}
	_, err := os.Stdout.WriteString(lines.String())
	return pprofileotlp.NewExportResponse(), err
}

func (s *sink) fold(tables pprofile.ProfilesDictionary, sample pprofile.Sample) string {
	text := func(index int32) string { return tables.StringTable().At(int(index)) }
	var frames []string
	for _, index := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
		location := tables.LocationTable().At(int(index))
		for _, line := range location.Lines().All() {
			frames = append(frames, text(tables.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()))
		}
		if location.Lines().Len() == 0 {
			file := text(tables.MappingTable().At(int(location.MappingIndex())).FilenameStrindex())
			frames = append(frames, s.name(file, location.Address()))
		}
	}
	for _, index := range sample.AttributeIndices().All() {
		if attribute := tables.AttributeTable().At(int(index)); text(attribute.KeyStrindex()) == "thread.name" {
			frames = append(frames, attribute.Value().Str())
		}
	}
	slices.Reverse(frames)
	// A count is either a value, or the number of timestamps.
	count := int64(sample.TimestampsUnixNano().Len())
	if sample.Values().Len() == 1 {
		count = sample.Values().At(0)
	}
	return fmt.Sprintln(strings.Join(frames, ";"), count)
}

func (s *sink) name(file string, address uint64) string {
	for _, symbol := range s.symbols {
		if file == s.executable && address-symbol.Value < symbol.Size {
			return symbol.Name
		}
	}
	return fmt.Sprintf("%s+%#x", file, address)
}
