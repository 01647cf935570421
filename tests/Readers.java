import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;

import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;
import ij.process.ImageProcessor;
import loci.common.DataTools;
import loci.common.DebugTools;
import loci.formats.*;
import loci.formats.meta.IMetadata;
import ome.units.quantity.Length;

/**
 * Takes lines of "imagej PATH" or "bioformats PATH". It answers each with lines of "name=value" and
 * an empty one, and writes the pixels of each level to PATH.LEVEL, as big-endian floats.
 */
public class Readers {
    static final PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    public static void main(String[] arguments) throws Exception {
        System.setOut(System.err);
        DebugTools.enableLogging("ERROR");
        Scanner lines = new Scanner(System.in, StandardCharsets.UTF_8);
        while (lines.hasNextLine()) {
            String[] words = lines.nextLine().split(" ", 2);
            try {
                if (words[0].equals("imagej")) imagej(words[1]);
                else bioformats(words[1]);
            } catch (Exception error) {
                say("error", error);
            }
            out.println();
        }
    }

    static void say(String name, Object... values) {
        StringJoiner line = new StringJoiner("|", name + "=", "");
        for (Object value : values) line.add(String.valueOf(value).replace('\n', ' '));
        out.println(line);
    }

    static DataOutputStream level(String path, int number) throws IOException {
        return new DataOutputStream(new BufferedOutputStream(new FileOutputStream(path + "." + number)));
    }

    static void imagej(String path) throws IOException {
        ImagePlus image = new Opener().openTiff(new File(path).getParent() + "/", new File(path).getName());
        Calibration scale = image.getCalibration();
        say("tzc", image.getNFrames(), image.getNSlices(), image.getNChannels());
        say("steps", scale.pixelWidth, scale.pixelHeight, scale.pixelDepth, scale.frameInterval);
        say("unit", scale.getUnit());
        say("info", image.getInfoProperty());
        try (DataOutputStream file = level(path, 0)) {
            for (int n = 1; n <= image.getStackSize(); n++) {
                ImageProcessor plane = image.getStack().getProcessor(n);
                for (int i = 0; i < plane.getPixelCount(); i++) {
                    if (image.getBitDepth() != 24) file.writeFloat((float) scale.getCValue(plane.getf(i)));
                    else for (int shift = 16; shift >= 0; shift -= 8) file.writeFloat(plane.get(i) >> shift & 255);
                }
            }
        }
    }

    static String words(Length length) {
        return length == null ? null : length.value() + " " + length.unit().getSymbol();
    }

    /** Its planes are written in the order T, Z, C, with any samples of colour apart. */
    static void bioformats(String path) throws Exception {
        IMetadata said = MetadataTools.createOMEXMLMetadata();
        try (IFormatReader reader = new ChannelSeparator()) {
            reader.setFlattenedResolutions(false);
            reader.setMetadataStore(said);
            reader.setId(path);
            say("format", reader.getFormat());
            say("tzc", reader.getSizeT(), reader.getSizeZ(), reader.getSizeC());
            say("steps", words(said.getPixelsPhysicalSizeX(0)), words(said.getPixelsPhysicalSizeY(0)), words(said.getPixelsPhysicalSizeZ(0)));
            say("bits", reader.getBitsPerPixel());
            say("name", said.getImageName(0));
            Object[] names = new Object[said.getChannelCount(0)];
            Arrays.setAll(names, c -> said.getChannelName(0, c));
            say("channels", names);
            say("levels", reader.getResolutionCount());
            int size = FormatTools.getBytesPerPixel(reader.getPixelType());
            for (int number = 0; number < reader.getResolutionCount(); number++) {
                reader.setResolution(number);
                try (DataOutputStream file = level(path, number)) {
                    for (int t = 0; t < reader.getSizeT(); t++)
                        for (int z = 0; z < reader.getSizeZ(); z++)
                            for (int c = 0; c < reader.getSizeC(); c++) {
                                byte[] plane = reader.openBytes(reader.getIndex(z, c, t));
                                for (int at = 0; at < plane.length; at += size) {
                                    int bits = DataTools.bytesToInt(plane, at, size, reader.isLittleEndian());
                                    file.writeFloat(size == 4 ? Float.intBitsToFloat(bits) : bits);
                                }
                            }
                }
            }
        }
    }
}
